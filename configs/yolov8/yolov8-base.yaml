# The layers of YOLOv8. A row is [source, repeats, layer, arguments].
epochs: 500
img_size: 640
iou_thres: 0.7
sync_bn: true

network:
  model_name: yolov8
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [64, 3, 2]]       # 0
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 1
    - [-1, 3, C2f, [128, true]]              # 2
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 3
    - [-1, 6, C2f, [256, true]]              # 4
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 5
    - [-1, 6, C2f, [512, true]]              # 6
    - [-1, 1, ConvNormAct, [1024, 3, 2]]     # 7
    - [-1, 3, C2f, [1024, true]]             # 8
    - [-1, 1, SPPF, [1024, 5]]               # 9
  head:
    - [-1, 1, Upsample, [None, 2, nearest]]  # 10
    - [[-1, 6], 1, Concat, [1]]              # 11
    - [-1, 3, C2f, [512]]                    # 12
    - [-1, 1, Upsample, [None, 2, nearest]]  # 13
    - [[-1, 4], 1, Concat, [1]]              # 14
    - [-1, 3, C2f, [256]]                    # 15
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 16
    - [[-1, 12], 1, Concat, [1]]             # 17
    - [-1, 3, C2f, [512]]                    # 18
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 19
    - [[-1, 9], 1, Concat, [1]]              # 20
    - [-1, 3, C2f, [1024]]                   # 21
    - [[15, 18, 21], 1, YOLOv8Head, [nc, reg_max, stride]]  # 22
