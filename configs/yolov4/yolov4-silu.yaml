# The published run began from an ImageNet backbone; give such a file as --weight.
__BASE__: [../coco.yaml, hyp.scratch.yaml, ../auto.yaml]

per_batch_size: 16
img_size: 608

network:
  model_name: yolov4
  depth_multiple: 1
  width_multiple: 1
  stride: [32, 16, 8]
  backbone:
    - [-1, 1, ConvNormAct, [32, 3, 1]]       # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]       # 1
    - [-1, 1, ConvNormAct, [64, 1, 1]]       # 2
    - [-1, 1, Bottleneck, [64]]              # 3
    - [-1, 1, ConvNormAct, [64, 1, 1]]       # 4
    - [1, 1, ConvNormAct, [64, 1, 1]]        # 5
    - [[-2, -1], 1, Concat, [1]]             # 6
    - [-1, 1, ConvNormAct, [64, 1, 1]]       # 7
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 8
    - [-1, 1, ConvNormAct, [64, 1, 1]]       # 9
    - [-1, 2, Residualblock, [64]]           # 10
    - [-1, 1, ConvNormAct, [64, 1, 1]]       # 11
    - [8, 1, ConvNormAct, [64, 1, 1]]        # 12
    - [[-2, -1], 1, Concat, [1]]             # 13
    - [-1, 1, ConvNormAct, [128, 1, 1]]      # 14
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 15
    - [-1, 1, ConvNormAct, [128, 1, 1]]      # 16
    - [-1, 8, Residualblock, [128]]          # 17
    - [-1, 1, ConvNormAct, [128, 1, 1]]      # 18
    - [15, 1, ConvNormAct, [128, 1, 1]]      # 19
    - [[-2, -1], 1, Concat, [1]]             # 20
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 21
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 22
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 23
    - [-1, 8, Residualblock, [256]]          # 24
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 25
    - [22, 1, ConvNormAct, [256, 1, 1]]      # 26
    - [[-2, -1], 1, Concat, [1]]             # 27
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 28
    - [-1, 1, ConvNormAct, [1024, 3, 2]]     # 29
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 30
    - [-1, 4, Residualblock, [512]]          # 31
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 32
    - [29, 1, ConvNormAct, [512, 1, 1]]      # 33
    - [[-2, -1], 1, Concat, [1]]             # 34
    - [-1, 1, ConvNormAct, [1024, 1, 1]]     # 35
  head:
    - [-1, 1, Bottleneck, [1024, false]]     # 36
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 37
    - [-1, 1, nn.MaxPool2d, [5, 1, same]]    # 38
    - [-2, 1, nn.MaxPool2d, [9, 1, same]]    # 39
    - [-3, 1, nn.MaxPool2d, [13, 1, same]]   # 40
    - [[-1, -2, -3, -4], 1, Concat, [1]]     # 41
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 42
    - [-1, 1, ConvNormAct, [1024, 3, 1]]     # 43
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 44
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 45
    - [-1, 1, Upsample, [None, 2, nearest]]  # 46
    - [28, 1, ConvNormAct, [256, 1, 1]]      # 47
    - [[-2, -1], 1, Concat, [1]]             # 48
    - [-1, 2, Bottleneck, [512, false]]      # 49
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 50
    - [-1, 1, ConvNormAct, [128, 3, 1]]      # 51
    - [-1, 1, Upsample, [None, 2, nearest]]  # 52
    - [21, 1, ConvNormAct, [128, 1, 1]]      # 53
    - [[-2, -1], 1, Concat, [1]]             # 54
    - [-1, 2, Bottleneck, [256, false]]      # 55
    - [-1, 1, ConvNormAct, [128, 1, 1]]      # 56
    - [-1, 1, ConvNormAct, [256, 3, 1]]      # 57
    - [-2, 1, ConvNormAct, [256, 3, 2]]      # 58
    - [[-1, -9], 1, Concat, [1]]             # 59
    - [-1, 2, Bottleneck, [512, false]]      # 60
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 61
    - [-1, 1, ConvNormAct, [512, 3, 1]]      # 62
    - [-2, 1, ConvNormAct, [512, 3, 2]]      # 63
    - [[-1, -20], 1, Concat, [1]]            # 64
    - [-1, 3, Bottleneck, [1024, false]]     # 65
    - [[-1, -4, -9], 1, YOLOv4Head, [nc, anchors]]  # 66
