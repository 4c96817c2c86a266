__BASE__: [../coco.yaml, hyp.scratch.yaml, ../auto.yaml]

per_batch_size: 8
img_size: 640

network:
  model_name: yolox
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [32, 3, 1, act=nn.LeakyReLU(0.1)]]    # 0
    - [-1, 1, ConvNormAct, [64, 3, 2, act=nn.LeakyReLU(0.1)]]    # 1
    - [-1, 1, Bottleneck, [64, act=nn.LeakyReLU(0.1)]]           # 2
    - [-1, 1, ConvNormAct, [128, 3, 2, act=nn.LeakyReLU(0.1)]]   # 3
    - [-1, 2, Bottleneck, [128, act=nn.LeakyReLU(0.1)]]          # 4
    - [-1, 1, ConvNormAct, [256, 3, 2, act=nn.LeakyReLU(0.1)]]   # 5
    - [-1, 8, Bottleneck, [256, act=nn.LeakyReLU(0.1)]]          # 6
    - [-1, 1, ConvNormAct, [512, 3, 2, act=nn.LeakyReLU(0.1)]]   # 7
    - [-1, 8, Bottleneck, [512, act=nn.LeakyReLU(0.1)]]          # 8
    - [-1, 1, ConvNormAct, [1024, 3, 2, act=nn.LeakyReLU(0.1)]]  # 9
    - [-1, 4, Bottleneck, [1024, act=nn.LeakyReLU(0.1)]]         # 10
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]   # 11
    - [-1, 1, ConvNormAct, [1024, 3, 1, act=nn.LeakyReLU(0.1)]]  # 12
    - [-1, 1, SPPF, [512, act=nn.LeakyReLU(0.1)]]                # 13
    - [-1, 1, ConvNormAct, [1024, 3, 1, act=nn.LeakyReLU(0.1)]]  # 14
    - [-1, 1, ConvNormAct, [512, 1, 1, act=nn.LeakyReLU(0.1)]]   # 15
  head:
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 16
    - [-1, 1, Upsample, [None, 2, nearest]]                      # 17
    - [[-1, 8], 1, Concat, [1]]                                  # 18
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 19
    - [-1, 1, ConvNormAct, [512, 3, 1, act=nn.LeakyReLU(0.1)]]   # 20
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 21
    - [-1, 1, ConvNormAct, [512, 3, 1, act=nn.LeakyReLU(0.1)]]   # 22
    - [-1, 1, ConvNormAct, [256, 1, 1, act=nn.LeakyReLU(0.1)]]   # 23
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 24
    - [-1, 1, Upsample, [None, 2, nearest]]                      # 25
    - [[-1, 6], 1, Concat, [1]]                                  # 26
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 27
    - [-1, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]   # 28
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 29
    - [-1, 1, ConvNormAct, [256, 3, 1, act=nn.LeakyReLU(0.1)]]   # 30
    - [-1, 1, ConvNormAct, [128, 1, 1, act=nn.LeakyReLU(0.1)]]   # 31
    - [[31, 23, 15], 1, YOLOXHead, [nc, stride, is_standard_backbone=False, act=nn.LeakyReLU(0.1)]]  # 32
