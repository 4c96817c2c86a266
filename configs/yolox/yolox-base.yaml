# The layers of YOLOX. A row is [source, repeats, layer, arguments].
img_size: 640

network:
  model_name: yolox
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, Focus, [64, 3]]                # 0
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 1
    - [-1, 3, C3, [128]]                     # 2
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 3
    - [-1, 9, C3, [256]]                     # 4
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 5
    - [-1, 9, C3, [512]]                     # 6
    - [-1, 1, ConvNormAct, [1024, 3, 2]]     # 7
    - [-1, 1, SPPF, [1024]]                  # 8
    - [-1, 3, C3, [1024, false]]             # 9
  head:
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 10
    - [-1, 1, Upsample, [None, 2, nearest]]  # 11
    - [[-1, 6], 1, Concat, [1]]              # 12
    - [-1, 3, C3, [512, false]]              # 13
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 14
    - [-1, 1, Upsample, [None, 2, nearest]]  # 15
    - [[-1, 4], 1, Concat, [1]]              # 16
    - [-1, 3, C3, [256, false]]              # 17
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 18
    - [[-1, 14], 1, Concat, [1]]             # 19
    - [-1, 3, C3, [512, false]]              # 20
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 21
    - [[-1, 10], 1, Concat, [1]]             # 22
    - [-1, 3, C3, [1024, false]]             # 23
    - [[17, 20, 23], 1, YOLOXHead, [nc, stride]]  # 24
