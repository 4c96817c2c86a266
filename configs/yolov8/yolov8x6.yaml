__BASE__: [../coco.yaml, hyp.scratch.p6.yaml, yolov8-base.yaml, ../auto.yaml]

per_batch_size: 8
img_size: 1280

network:
  depth_multiple: 1
  width_multiple: 1.25
  max_channels: 512
  stride: [8, 16, 32, 64]
  backbone:
    - [-1, 1, ConvNormAct, [64, 3, 2]]       # 0
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 1
    - [-1, 3, C2f, [128, true]]              # 2
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 3
    - [-1, 6, C2f, [256, true]]              # 4
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 5
    - [-1, 6, C2f, [512, true]]              # 6
    - [-1, 1, ConvNormAct, [768, 3, 2]]      # 7
    - [-1, 3, C2f, [768, true]]              # 8
    - [-1, 1, ConvNormAct, [1024, 3, 2]]     # 9
    - [-1, 3, C2f, [1024, true]]             # 10
    - [-1, 1, SPPF, [1024, 5]]               # 11
  head:
    - [-1, 1, Upsample, [None, 2, nearest]]  # 12
    - [[-1, 8], 1, Concat, [1]]              # 13
    - [-1, 3, C2, [768, false]]              # 14
    - [-1, 1, Upsample, [None, 2, nearest]]  # 15
    - [[-1, 6], 1, Concat, [1]]              # 16
    - [-1, 3, C2, [512, false]]              # 17
    - [-1, 1, Upsample, [None, 2, nearest]]  # 18
    - [[-1, 4], 1, Concat, [1]]              # 19
    - [-1, 3, C2, [256, false]]              # 20
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 21
    - [[-1, 17], 1, Concat, [1]]             # 22
    - [-1, 3, C2, [512, false]]              # 23
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 24
    - [[-1, 14], 1, Concat, [1]]             # 25
    - [-1, 3, C2, [768, false]]              # 26
    - [-1, 1, ConvNormAct, [768, 3, 2]]      # 27
    - [[-1, 11], 1, Concat, [1]]             # 28
    - [-1, 3, C2, [1024, false]]             # 29
    - [[20, 23, 26, 29], 1, YOLOv8Head, [nc, reg_max, stride]]  # 30
