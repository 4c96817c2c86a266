__BASE__: [../coco.yaml, yolov9-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  model_name: yolov9
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, Identity, []]                       # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]            # 1
    - [-1, 1, ConvNormAct, [128, 3, 2]]           # 2
    - [-1, 1, RepNCSPELAN4, [256, 128, 64, 1]]    # 3
    - [-1, 1, ADown, [256]]                       # 4
    - [-1, 1, RepNCSPELAN4, [512, 256, 128, 1]]   # 5
    - [-1, 1, ADown, [512]]                       # 6
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 7
    - [-1, 1, ADown, [512]]                       # 8
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 9
  head:
    - [-1, 1, SPPELAN, [512, 256]]                # 10
    - [-1, 1, Upsample, [None, 2, nearest]]       # 11
    - [[-1, 7], 1, Concat, [1]]                   # 12
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 13
    - [-1, 1, Upsample, [None, 2, nearest]]       # 14
    - [[-1, 5], 1, Concat, [1]]                   # 15
    - [-1, 1, RepNCSPELAN4, [256, 256, 128, 1]]   # 16
    - [-1, 1, ADown, [256]]                       # 17
    - [[-1, 13], 1, Concat, [1]]                  # 18
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 19
    - [-1, 1, ADown, [512]]                       # 20
    - [[-1, 10], 1, Concat, [1]]                  # 21
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 22
    - [5, 1, CBLinear, [[256]]]                   # 23
    - [7, 1, CBLinear, [[256, 512]]]              # 24
    - [9, 1, CBLinear, [[256, 512, 512]]]         # 25
    - [0, 1, ConvNormAct, [64, 3, 2]]             # 26
    - [-1, 1, ConvNormAct, [128, 3, 2]]           # 27
    - [-1, 1, RepNCSPELAN4, [256, 128, 64, 1]]    # 28
    - [-1, 1, ADown, [256]]                       # 29
    - [[23, 24, 25, -1], 1, CBFuse, [[0, 0, 0]]]  # 30
    - [-1, 1, RepNCSPELAN4, [512, 256, 120, 1]]   # 31
    - [-1, 1, ADown, [512]]                       # 32
    - [[24, 25, -1], 1, CBFuse, [[1, 1]]]         # 33
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 34
    - [-1, 1, ADown, [512]]                       # 35
    - [[25, -1], 1, CBFuse, [[2]]]                # 36
    - [-1, 1, RepNCSPELAN4, [512, 512, 256, 1]]   # 37
    - [[31, 34, 37, 16, 19, 22], 1, YOLOv9Head, [nc, reg_max, stride]]  # 38
