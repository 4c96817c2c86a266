__BASE__: [../coco.yaml, yolov9-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  model_name: yolov9
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [32, 3, 2]]           # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]           # 1
    - [-1, 1, ELAN1, [64, 64, 32]]               # 2
    - [-1, 1, AConv, [128]]                      # 3
    - [-1, 1, RepNCSPELAN4, [128, 128, 64, 3]]   # 4
    - [-1, 1, AConv, [192]]                      # 5
    - [-1, 1, RepNCSPELAN4, [192, 192, 96, 3]]   # 6
    - [-1, 1, AConv, [256]]                      # 7
    - [-1, 1, RepNCSPELAN4, [256, 256, 128, 3]]  # 8
  head:
    - [-1, 1, SPPELAN, [256, 128]]               # 9
    - [-1, 1, Upsample, [None, 2, nearest]]      # 10
    - [[-1, 6], 1, Concat, [1]]                  # 11
    - [-1, 1, RepNCSPELAN4, [192, 192, 96, 3]]   # 12
    - [-1, 1, Upsample, [None, 2, nearest]]      # 13
    - [[-1, 4], 1, Concat, [1]]                  # 14
    - [-1, 1, RepNCSPELAN4, [128, 128, 64, 3]]   # 15
    - [-1, 1, AConv, [96]]                       # 16
    - [[-1, 12], 1, Concat, [1]]                 # 17
    - [-1, 1, RepNCSPELAN4, [192, 192, 96, 3]]   # 18
    - [-1, 1, AConv, [128]]                      # 19
    - [[-1, 9], 1, Concat, [1]]                  # 20
    - [-1, 1, RepNCSPELAN4, [256, 256, 128, 3]]  # 21
    - [8, 1, SPPELAN, [256, 128]]                # 22
    - [-1, 1, Upsample, [None, 2, nearest]]      # 23
    - [[-1, 6], 1, Concat, [1]]                  # 24
    - [-1, 1, RepNCSPELAN4, [192, 192, 96, 3]]   # 25
    - [-1, 1, Upsample, [None, 2, nearest]]      # 26
    - [[-1, 4], 1, Concat, [1]]                  # 27
    - [-1, 1, RepNCSPELAN4, [128, 128, 64, 3]]   # 28
    - [[28, 25, 22, 15, 18, 21], 1, YOLOv9Head, [nc, reg_max, stride]]  # 29
