__BASE__: [../coco.yaml, hyp.scratch.p5.yaml, ../auto.yaml]

per_batch_size: 12
img_size: 640
sync_bn: true
recompute: true
recompute_layers: 5

network:
  model_name: yolov7
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [40, 3, 1]]        # 0
    - [-1, 1, ConvNormAct, [80, 3, 2]]        # 1
    - [-1, 1, ConvNormAct, [80, 3, 1]]        # 2
    - [-1, 1, ConvNormAct, [160, 3, 2]]       # 3
    - [-1, 1, ConvNormAct, [64, 1, 1]]        # 4
    - [-2, 1, ConvNormAct, [64, 1, 1]]        # 5
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 6
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 7
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 8
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 9
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 10
    - [-1, 1, ConvNormAct, [64, 3, 1]]        # 11
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 12
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 13
    - [-1, 1, MP, []]                         # 14
    - [-1, 1, ConvNormAct, [160, 1, 1]]       # 15
    - [-3, 1, ConvNormAct, [160, 1, 1]]       # 16
    - [-1, 1, ConvNormAct, [160, 3, 2]]       # 17
    - [[-1, -3], 1, Concat, [1]]              # 18
    - [-1, 1, ConvNormAct, [128, 1, 1]]       # 19
    - [-2, 1, ConvNormAct, [128, 1, 1]]       # 20
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 21
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 22
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 23
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 24
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 25
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 26
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 27
    - [-1, 1, ConvNormAct, [640, 1, 1]]       # 28
    - [-1, 1, MP, []]                         # 29
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 30
    - [-3, 1, ConvNormAct, [320, 1, 1]]       # 31
    - [-1, 1, ConvNormAct, [320, 3, 2]]       # 32
    - [[-1, -3], 1, Concat, [1]]              # 33
    - [-1, 1, ConvNormAct, [256, 1, 1]]       # 34
    - [-2, 1, ConvNormAct, [256, 1, 1]]       # 35
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 36
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 37
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 38
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 39
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 40
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 41
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 42
    - [-1, 1, ConvNormAct, [1280, 1, 1]]      # 43
    - [-1, 1, MP, []]                         # 44
    - [-1, 1, ConvNormAct, [640, 1, 1]]       # 45
    - [-3, 1, ConvNormAct, [640, 1, 1]]       # 46
    - [-1, 1, ConvNormAct, [640, 3, 2]]       # 47
    - [[-1, -3], 1, Concat, [1]]              # 48
    - [-1, 1, ConvNormAct, [256, 1, 1]]       # 49
    - [-2, 1, ConvNormAct, [256, 1, 1]]       # 50
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 51
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 52
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 53
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 54
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 55
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 56
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 57
    - [-1, 1, ConvNormAct, [1280, 1, 1]]      # 58
  head:
    - [-1, 1, SPPCSPC, [640]]                 # 59
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 60
    - [-1, 1, Upsample, [None, 2, nearest]]   # 61
    - [43, 1, ConvNormAct, [320, 1, 1]]       # 62
    - [[-1, -2], 1, Concat, [1]]              # 63
    - [-1, 1, ConvNormAct, [256, 1, 1]]       # 64
    - [-2, 1, ConvNormAct, [256, 1, 1]]       # 65
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 66
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 67
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 68
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 69
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 70
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 71
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 72
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 73
    - [-1, 1, ConvNormAct, [160, 1, 1]]       # 74
    - [-1, 1, Upsample, [None, 2, nearest]]   # 75
    - [28, 1, ConvNormAct, [160, 1, 1]]       # 76
    - [[-1, -2], 1, Concat, [1]]              # 77
    - [-1, 1, ConvNormAct, [128, 1, 1]]       # 78
    - [-2, 1, ConvNormAct, [128, 1, 1]]       # 79
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 80
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 81
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 82
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 83
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 84
    - [-1, 1, ConvNormAct, [128, 3, 1]]       # 85
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 86
    - [-1, 1, ConvNormAct, [160, 1, 1]]       # 87
    - [-1, 1, MP, []]                         # 88
    - [-1, 1, ConvNormAct, [160, 1, 1]]       # 89
    - [-3, 1, ConvNormAct, [160, 1, 1]]       # 90
    - [-1, 1, ConvNormAct, [160, 3, 2]]       # 91
    - [[-1, -3, 73], 1, Concat, [1]]          # 92
    - [-1, 1, ConvNormAct, [256, 1, 1]]       # 93
    - [-2, 1, ConvNormAct, [256, 1, 1]]       # 94
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 95
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 96
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 97
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 98
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 99
    - [-1, 1, ConvNormAct, [256, 3, 1]]       # 100
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 101
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 102
    - [-1, 1, MP, []]                         # 103
    - [-1, 1, ConvNormAct, [320, 1, 1]]       # 104
    - [-3, 1, ConvNormAct, [320, 1, 1]]       # 105
    - [-1, 1, ConvNormAct, [320, 3, 2]]       # 106
    - [[-1, -3, 59], 1, Concat, [1]]          # 107
    - [-1, 1, ConvNormAct, [512, 1, 1]]       # 108
    - [-2, 1, ConvNormAct, [512, 1, 1]]       # 109
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 110
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 111
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 112
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 113
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 114
    - [-1, 1, ConvNormAct, [512, 3, 1]]       # 115
    - [[-1, -3, -5, -7, -8], 1, Concat, [1]]  # 116
    - [-1, 1, ConvNormAct, [640, 1, 1]]       # 117
    - [87, 1, ConvNormAct, [320, 3, 1]]       # 118
    - [102, 1, ConvNormAct, [640, 3, 1]]      # 119
    - [117, 1, ConvNormAct, [1280, 3, 1]]     # 120
    - [[118, 119, 120], 1, YOLOv7Head, [nc, anchors, stride]]  # 121
