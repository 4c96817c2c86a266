__BASE__: [../coco.yaml, yolov9-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  model_name: yolov9
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, Identity, []]                                     # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]                          # 1
    - [-1, 1, ConvNormAct, [128, 3, 2]]                         # 2
    - [-1, 1, RepNCSPELAN4, [256, 128, 64, 2]]                  # 3
    - [-1, 1, ADown, [256]]                                     # 4
    - [-1, 1, RepNCSPELAN4, [512, 256, 128, 2]]                 # 5
    - [-1, 1, ADown, [512]]                                     # 6
    - [-1, 1, RepNCSPELAN4, [1024, 512, 256, 2]]                # 7
    - [-1, 1, ADown, [1024]]                                    # 8
    - [-1, 1, RepNCSPELAN4, [1024, 512, 256, 2]]                # 9
    - [1, 1, CBLinear, [[64]]]                                  # 10
    - [3, 1, CBLinear, [[64, 128]]]                             # 11
    - [5, 1, CBLinear, [[64, 128, 256]]]                        # 12
    - [7, 1, CBLinear, [[64, 128, 256, 512]]]                   # 13
    - [9, 1, CBLinear, [[64, 128, 256, 512, 1024]]]             # 14
    - [0, 1, ConvNormAct, [64, 3, 2]]                           # 15
    - [[10, 11, 12, 13, 14, -1], 1, CBFuse, [[0, 0, 0, 0, 0]]]  # 16
    - [-1, 1, ConvNormAct, [128, 3, 2]]                         # 17
    - [[11, 12, 13, 14, -1], 1, CBFuse, [[1, 1, 1, 1]]]         # 18
    - [-1, 1, RepNCSPELAN4, [256, 128, 64, 2]]                  # 19
    - [-1, 1, ADown, [256]]                                     # 20
    - [[12, 13, 14, -1], 1, CBFuse, [[2, 2, 2]]]                # 21
    - [-1, 1, RepNCSPELAN4, [512, 256, 128, 2]]                 # 22
    - [-1, 1, ADown, [512]]                                     # 23
    - [[13, 14, -1], 1, CBFuse, [[3, 3]]]                       # 24
    - [-1, 1, RepNCSPELAN4, [1024, 512, 256, 2]]                # 25
    - [-1, 1, ADown, [1024]]                                    # 26
    - [[14, -1], 1, CBFuse, [[4]]]                              # 27
    - [-1, 1, RepNCSPELAN4, [1024, 512, 256, 2]]                # 28
  head:
    - [9, 1, SPPELAN, [512, 256]]                               # 29
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 30
    - [[-1, 7], 1, Concat, [1]]                                 # 31
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 2]]                 # 32
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 33
    - [[-1, 5], 1, Concat, [1]]                                 # 34
    - [-1, 1, RepNCSPELAN4, [256, 256, 128, 2]]                 # 35
    - [28, 1, SPPELAN, [512, 256]]                              # 36
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 37
    - [[-1, 25], 1, Concat, [1]]                                # 38
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 2]]                 # 39
    - [-1, 1, Upsample, [None, 2, nearest]]                     # 40
    - [[-1, 22], 1, Concat, [1]]                                # 41
    - [-1, 1, RepNCSPELAN4, [256, 256, 128, 2]]                 # 42
    - [-1, 1, ADown, [256]]                                     # 43
    - [[-1, 39], 1, Concat, [1]]                                # 44
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 2]]                 # 45
    - [-1, 1, ADown, [512]]                                     # 46
    - [[-1, 36], 1, Concat, [1]]                                # 47
    - [-1, 1, RepNCSPELAN4, [512, 1024, 512, 2]]                # 48
    - [[35, 32, 29, 42, 45, 48], 1, YOLOv9Head, [nc, reg_max, stride]]  # 49
