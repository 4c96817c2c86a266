# The layers of YOLOv10n; larger sizes replace some. A row is [source, repeats, layer, arguments].
epochs: 500
img_size: 640
exec_nms: false
clip_grad: true

network:
  model_name: yolov10
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [64, 3, 2]]       # 0
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 1
    - [-1, 3, C2f, [128, true]]              # 2
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 3
    - [-1, 6, C2f, [256, true]]              # 4
    - [-1, 1, SCDown, [512, 3, 2]]           # 5
    - [-1, 6, C2f, [512, true]]              # 6
    - [-1, 1, SCDown, [1024, 3, 2]]          # 7
    - [-1, 3, C2f, [1024, true]]             # 8
    - [-1, 1, SPPF, [1024, 5]]               # 9
    - [-1, 1, PSA, [1024]]                   # 10
  head:
    - [-1, 1, Upsample, [None, 2, nearest]]  # 11
    - [[-1, 6], 1, Concat, [1]]              # 12
    - [-1, 3, C2f, [512]]                    # 13
    - [-1, 1, Upsample, [None, 2, nearest]]  # 14
    - [[-1, 4], 1, Concat, [1]]              # 15
    - [-1, 3, C2f, [256]]                    # 16
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 17
    - [[-1, 13], 1, Concat, [1]]             # 18
    - [-1, 3, C2f, [512]]                    # 19
    - [-1, 1, SCDown, [512, 3, 2]]           # 20
    - [[-1, 10], 1, Concat, [1]]             # 21
    - [-1, 3, C2fCIB, [1024, true, true]]    # 22
    - [[16, 19, 22], 1, YOLOv10Head, [nc, reg_max, stride]]  # 23
