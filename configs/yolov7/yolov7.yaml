__BASE__: [../coco.yaml, hyp.scratch.p5.yaml, ../auto.yaml]

per_batch_size: 16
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
    - [-1, 1, ConvNormAct, [32, 3, 1]]            # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]            # 1
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 2
    - [-1, 1, ConvNormAct, [128, 3, 2]]           # 3
    - [-1, 1, ConvNormAct, [64, 1, 1]]            # 4
    - [-2, 1, ConvNormAct, [64, 1, 1]]            # 5
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 6
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 7
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 8
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 9
    - [[-1, -3, -5, -6], 1, Concat, [1]]          # 10
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 11
    - [-1, 1, MP, []]                             # 12
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 13
    - [-3, 1, ConvNormAct, [128, 1, 1]]           # 14
    - [-1, 1, ConvNormAct, [128, 3, 2]]           # 15
    - [[-1, -3], 1, Concat, [1]]                  # 16
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 17
    - [-2, 1, ConvNormAct, [128, 1, 1]]           # 18
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 19
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 20
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 21
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 22
    - [[-1, -3, -5, -6], 1, Concat, [1]]          # 23
    - [-1, 1, ConvNormAct, [512, 1, 1]]           # 24
    - [-1, 1, MP, []]                             # 25
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 26
    - [-3, 1, ConvNormAct, [256, 1, 1]]           # 27
    - [-1, 1, ConvNormAct, [256, 3, 2]]           # 28
    - [[-1, -3], 1, Concat, [1]]                  # 29
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 30
    - [-2, 1, ConvNormAct, [256, 1, 1]]           # 31
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 32
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 33
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 34
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 35
    - [[-1, -3, -5, -6], 1, Concat, [1]]          # 36
    - [-1, 1, ConvNormAct, [1024, 1, 1]]          # 37
    - [-1, 1, MP, []]                             # 38
    - [-1, 1, ConvNormAct, [512, 1, 1]]           # 39
    - [-3, 1, ConvNormAct, [512, 1, 1]]           # 40
    - [-1, 1, ConvNormAct, [512, 3, 2]]           # 41
    - [[-1, -3], 1, Concat, [1]]                  # 42
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 43
    - [-2, 1, ConvNormAct, [256, 1, 1]]           # 44
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 45
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 46
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 47
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 48
    - [[-1, -3, -5, -6], 1, Concat, [1]]          # 49
    - [-1, 1, ConvNormAct, [1024, 1, 1]]          # 50
  head:
    - [-1, 1, SPPCSPC, [512]]                     # 51
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 52
    - [-1, 1, Upsample, [None, 2, nearest]]       # 53
    - [37, 1, ConvNormAct, [256, 1, 1]]           # 54
    - [[-1, -2], 1, Concat, [1]]                  # 55
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 56
    - [-2, 1, ConvNormAct, [256, 1, 1]]           # 57
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 58
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 59
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 60
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 61
    - [[-1, -2, -3, -4, -5, -6], 1, Concat, [1]]  # 62
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 63
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 64
    - [-1, 1, Upsample, [None, 2, nearest]]       # 65
    - [24, 1, ConvNormAct, [128, 1, 1]]           # 66
    - [[-1, -2], 1, Concat, [1]]                  # 67
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 68
    - [-2, 1, ConvNormAct, [128, 1, 1]]           # 69
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 70
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 71
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 72
    - [-1, 1, ConvNormAct, [64, 3, 1]]            # 73
    - [[-1, -2, -3, -4, -5, -6], 1, Concat, [1]]  # 74
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 75
    - [-1, 1, MP, []]                             # 76
    - [-1, 1, ConvNormAct, [128, 1, 1]]           # 77
    - [-3, 1, ConvNormAct, [128, 1, 1]]           # 78
    - [-1, 1, ConvNormAct, [128, 3, 2]]           # 79
    - [[-1, -3, 63], 1, Concat, [1]]              # 80
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 81
    - [-2, 1, ConvNormAct, [256, 1, 1]]           # 82
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 83
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 84
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 85
    - [-1, 1, ConvNormAct, [128, 3, 1]]           # 86
    - [[-1, -2, -3, -4, -5, -6], 1, Concat, [1]]  # 87
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 88
    - [-1, 1, MP, []]                             # 89
    - [-1, 1, ConvNormAct, [256, 1, 1]]           # 90
    - [-3, 1, ConvNormAct, [256, 1, 1]]           # 91
    - [-1, 1, ConvNormAct, [256, 3, 2]]           # 92
    - [[-1, -3, 51], 1, Concat, [1]]              # 93
    - [-1, 1, ConvNormAct, [512, 1, 1]]           # 94
    - [-2, 1, ConvNormAct, [512, 1, 1]]           # 95
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 96
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 97
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 98
    - [-1, 1, ConvNormAct, [256, 3, 1]]           # 99
    - [[-1, -2, -3, -4, -5, -6], 1, Concat, [1]]  # 100
    - [-1, 1, ConvNormAct, [512, 1, 1]]           # 101
    - [75, 1, RepConv, [256, 3, 1]]               # 102
    - [88, 1, RepConv, [512, 3, 1]]               # 103
    - [101, 1, RepConv, [1024, 3, 1]]             # 104
    - [[102, 103, 104], 1, YOLOv7Head, [nc, anchors, stride]]  # 105
