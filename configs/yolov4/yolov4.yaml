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
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.Mish()]]            # 0
    - [-1, 1, ConvNormAct, [64, 3, 2, act=nn.Mish()]]            # 1
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]            # 2
    - [-1, 1, Bottleneck, [64, act=nn.Mish()]]                   # 3
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]            # 4
    - [1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]             # 5
    - [[-2, -1], 1, Concat, [1]]                                 # 6
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]            # 7
    - [-1, 1, ConvNormAct, [128, 3, 2, act=nn.Mish()]]           # 8
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]            # 9
    - [-1, 2, Residualblock, [64, act=nn.Mish()]]                # 10
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]            # 11
    - [8, 1, ConvNormAct, [64, 1, 1, act=nn.Mish()]]             # 12
    - [[-2, -1], 1, Concat, [1]]                                 # 13
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.Mish()]]           # 14
    - [-1, 1, ConvNormAct, [256, 3, 2, act=nn.Mish()]]           # 15
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.Mish()]]           # 16
    - [-1, 8, Residualblock, [128, act=nn.Mish()]]               # 17
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.Mish()]]           # 18
    - [15, 1, ConvNormAct, [128, 1, 1, act=nn.Mish()]]           # 19
    - [[-2, -1], 1, Concat, [1]]                                 # 20
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.Mish()]]           # 21
    - [-1, 1, ConvNormAct, [512, 3, 2, act=nn.Mish()]]           # 22
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.Mish()]]           # 23
    - [-1, 8, Residualblock, [256, act=nn.Mish()]]               # 24
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.Mish()]]           # 25
    - [22, 1, ConvNormAct, [256, 1, 1, act=nn.Mish()]]           # 26
    - [[-2, -1], 1, Concat, [1]]                                 # 27
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.Mish()]]           # 28
    - [-1, 1, ConvNormAct, [1024, 3, 2, act=nn.Mish()]]          # 29
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.Mish()]]           # 30
    - [-1, 4, Residualblock, [512, act=nn.Mish()]]               # 31
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.Mish()]]           # 32
    - [29, 1, ConvNormAct, [512, 1, 1, act=nn.Mish()]]           # 33
    - [[-2, -1], 1, Concat, [1]]                                 # 34
    - [-1, 1, ConvNormAct, [1024, 1, 1, act=nn.Mish()]]          # 35
  head:
    - [-1, 1, Bottleneck, [1024, false, act=nn.LeakyReLU(0.1)]]  # 36
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]   # 37
    - [-1, 1, nn.MaxPool2d, [5, 1, same]]                        # 38
    - [-2, 1, nn.MaxPool2d, [9, 1, same]]                        # 39
    - [-3, 1, nn.MaxPool2d, [13, 1, same]]                       # 40
    - [[-1, -2, -3, -4], 1, Concat, [1]]                         # 41
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]   # 42
    - [-1, 1, ConvNormAct, [1024, 3, 1, act=nn.LeakyReLU(0.1)]]  # 43
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]   # 44
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 45
    - [-1, 1, Upsample, [None, 2, nearest]]                      # 46
    - [28, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 47
    - [[-2, -1], 1, Concat, [1]]                                 # 48
    - [-1, 2, Bottleneck, [512, false, act=nn.LeakyReLU(0.1)]]   # 49
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 50
    - [-1, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]   # 51
    - [-1, 1, Upsample, [None, 2, nearest]]                      # 52
    - [21, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 53
    - [[-2, -1], 1, Concat, [1]]                                 # 54
    - [-1, 2, Bottleneck, [256, false, act=nn.LeakyReLU(0.1)]]   # 55
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 56
    - [-1, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]   # 57
    - [-2, 1, ConvNormAct, [256, 3, 2, act=nn.LeakyReLU(0.1)]]   # 58
    - [[-1, -9], 1, Concat, [1]]                                 # 59
    - [-1, 2, Bottleneck, [512, false, act=nn.LeakyReLU(0.1)]]   # 60
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 61
    - [-1, 1, ConvNormAct, [512, 3, 1, act=nn.LeakyReLU(0.1)]]   # 62
    - [-2, 1, ConvNormAct, [512, 3, 2, act=nn.LeakyReLU(0.1)]]   # 63
    - [[-1, -20], 1, Concat, [1]]                                # 64
    - [-1, 3, Bottleneck, [1024, false, act=nn.LeakyReLU(0.1)]]  # 65
    - [[-1, -4, -9], 1, YOLOv4Head, [nc, anchors]]               # 66
