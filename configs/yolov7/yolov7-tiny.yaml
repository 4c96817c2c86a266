__BASE__: [../coco.yaml, hyp.scratch.tiny.yaml, ../auto.yaml]

per_batch_size: 16
img_size: 640
sync_bn: true

network:
  model_name: yolov7
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [32, 3, 2, act=nn.LeakyReLU(0.1)]]   # 0
    - [-1, 1, ConvNormAct, [64, 3, 2, act=nn.LeakyReLU(0.1)]]   # 1
    - [-1, 1, ConvNormAct, [32, 1, 1, act=nn.LeakyReLU(0.1)]]   # 2
    - [-2, 1, ConvNormAct, [32, 1, 1, act=nn.LeakyReLU(0.1)]]   # 3
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.LeakyReLU(0.1)]]   # 4
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.LeakyReLU(0.1)]]   # 5
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 6
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 7
    - [-1, 1, MP, []]                                           # 8
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 9
    - [-2, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 10
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 11
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 12
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 13
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 14
    - [-1, 1, MP, []]                                           # 15
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 16
    - [-2, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 17
    - [-1, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]  # 18
    - [-1, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]  # 19
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 20
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 21
    - [-1, 1, MP, []]                                           # 22
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 23
    - [-2, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 24
    - [-1, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]  # 25
    - [-1, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]  # 26
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 27
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]  # 28
  head:
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 29
    - [-2, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 30
    - [-1, 1, SP, [5]]                                          # 31
    - [-2, 1, SP, [9]]                                          # 32
    - [-3, 1, SP, [13]]                                         # 33
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 34
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 35
    - [[-1, -7], 1, Concat, [1]]                                # 36
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 37
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 38
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 39
    - [21, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 40
    - [[-1, -2], 1, Concat, [1]]                                # 41
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 42
    - [-2, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 43
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 44
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 45
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 46
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 47
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 48
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 49
    - [14, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 50
    - [[-1, -2], 1, Concat, [1]]                                # 51
    - [-1, 1, ConvNormAct, [32, 1, 1, act=nn.LeakyReLU(0.1)]]   # 52
    - [-2, 1, ConvNormAct, [32, 1, 1, act=nn.LeakyReLU(0.1)]]   # 53
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.LeakyReLU(0.1)]]   # 54
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.LeakyReLU(0.1)]]   # 55
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 56
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 57
    - [-1, 1, ConvNormAct, [128, 3, 2, act=nn.LeakyReLU(0.1)]]  # 58
    - [[-1, 47], 1, Concat, [1]]                                # 59
    - [-1, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 60
    - [-2, 1, ConvNormAct, [64, 1, 1, act=nn.LeakyReLU(0.1)]]   # 61
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 62
    - [-1, 1, ConvNormAct, [64, 3, 1, act=nn.LeakyReLU(0.1)]]   # 63
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 64
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 65
    - [-1, 1, ConvNormAct, [256, 3, 2, act=nn.LeakyReLU(0.1)]]  # 66
    - [[-1, 37], 1, Concat, [1]]                                # 67
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 68
    - [-2, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]  # 69
    - [-1, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]  # 70
    - [-1, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]  # 71
    - [[-1, -2, -3, -4], 1, Concat, [1]]                        # 72
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]  # 73
    - [57, 1, ConvNormAct, [128, 3, 1, act=nn.LeakyReLU(0.1)]]  # 74
    - [65, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]  # 75
    - [73, 1, ConvNormAct, [512, 3, 1, act=nn.LeakyReLU(0.1)]]  # 76
    - [[74, 75, 76], 1, YOLOv7Head, [nc, anchors, stride]]      # 77
