# The layers of YOLOv5 with four output levels, for large inputs. A row is [source, repeats, layer, arguments].
img_size: 1280

network:
  model_name: yolov5
  stride: [8, 16, 32, 64]
  anchors:
    - [19, 27, 44, 40, 38, 94]
    - [96, 68, 86, 152, 180, 137]
    - [140, 301, 303, 264, 238, 542]
    - [436, 615, 739, 380, 925, 792]
  backbone:
    - [-1, 1, ConvNormAct, [64, 6, 2, 2]]     # 0
    - [-1, 1, ConvNormAct, [128, 3, 2]]       # 1
    - [-1, 3, C3, [128]]                      # 2
    - [-1, 1, ConvNormAct, [256, 3, 2]]       # 3
    - [-1, 6, C3, [256]]                      # 4
    - [-1, 1, ConvNormAct, [512, 3, 2]]       # 5
    - [-1, 9, C3, [512]]                      # 6
    - [-1, 1, ConvNormAct, [768, 3, 2]]       # 7
    - [-1, 3, C3, [768]]                      # 8
    - [-1, 1, ConvNormAct, [1024, 3, 2]]      # 9
    - [-1, 3, C3, [1024]]                     # 10
    - [-1, 1, SPPF, [1024, 5]]                # 11
  head:
    - [-1, 1, ConvNormAct, [768, 1, 1]]       # 12
    - [-1, 1, Upsample, [None, 2, nearest]]   # 13
    - [[-1, 8], 1, Concat, [1]]               # 14
    - [-1, 3, C3, [768, false]]               # 15
    - [-1, 1, ConvNormAct, [512, 1, 1]]       # 16
    - [-1, 1, Upsample, [None, 2, nearest]]   # 17
    - [[-1, 6], 1, Concat, [1]]               # 18
    - [-1, 3, C3, [512, false]]               # 19
    - [-1, 1, ConvNormAct, [256, 1, 1]]       # 20
    - [-1, 1, Upsample, [None, 2, nearest]]   # 21
    - [[-1, 4], 1, Concat, [1]]               # 22
    - [-1, 3, C3, [256, false]]               # 23
    - [-1, 1, ConvNormAct, [256, 3, 2]]       # 24
    - [[-1, 20], 1, Concat, [1]]              # 25
    - [-1, 3, C3, [512, false]]               # 26
    - [-1, 1, ConvNormAct, [512, 3, 2]]       # 27
    - [[-1, 16], 1, Concat, [1]]              # 28
    - [-1, 3, C3, [1024, false]]              # 29
    - [-1, 1, ConvNormAct, [768, 3, 2]]       # 30
    - [[-1, 12], 1, Concat, [1]]              # 31
    - [-1, 3, C3, [1024, false]]              # 32
    - [[23, 26, 29, 32], 1, YOLOv5Head, [nc, anchors, stride]]  # 33
