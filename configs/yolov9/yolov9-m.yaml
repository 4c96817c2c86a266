__BASE__: [../coco.yaml, yolov9-base.yaml, ../auto.yaml]

per_batch_size: 16

network:
  model_name: yolov9
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, Identity, []]                       # 0
    - [-1, 1, ConvNormAct, [32, 3, 2]]            # 1
    - [-1, 1, ConvNormAct, [64, 3, 2]]            # 2
    - [-1, 1, RepNCSPELAN4, [128, 128, 64, 1]]    # 3
    - [-1, 1, AConv, [240]]                       # 4
    - [-1, 1, RepNCSPELAN4, [240, 240, 120, 1]]   # 5
    - [-1, 1, AConv, [360]]                       # 6
    - [-1, 1, RepNCSPELAN4, [360, 360, 180, 1]]   # 7
    - [-1, 1, AConv, [480]]                       # 8
    - [-1, 1, RepNCSPELAN4, [480, 480, 240, 1]]   # 9
  head:
    - [-1, 1, SPPELAN, [480, 240]]                # 10
    - [-1, 1, Upsample, [None, 2, nearest]]       # 11
    - [[-1, 7], 1, Concat, [1]]                   # 12
    - [-1, 1, RepNCSPELAN4, [360, 360, 180, 1]]   # 13
    - [-1, 1, Upsample, [None, 2, nearest]]       # 14
    - [[-1, 5], 1, Concat, [1]]                   # 15
    - [-1, 1, RepNCSPELAN4, [240, 240, 120, 1]]   # 16
    - [-1, 1, AConv, [180]]                       # 17
    - [[-1, 13], 1, Concat, [1]]                  # 18
    - [-1, 1, RepNCSPELAN4, [360, 360, 180, 1]]   # 19
    - [-1, 1, AConv, [240]]                       # 20
    - [[-1, 10], 1, Concat, [1]]                  # 21
    - [-1, 1, RepNCSPELAN4, [480, 240, 240, 1]]   # 22
    - [5, 1, CBLinear, [[240]]]                   # 23
    - [7, 1, CBLinear, [[240, 360]]]              # 24
    - [9, 1, CBLinear, [[240, 360, 480]]]         # 25
    - [0, 1, ConvNormAct, [32, 3, 2]]             # 26
    - [-1, 1, ConvNormAct, [64, 3, 2]]            # 27
    - [-1, 1, RepNCSPELAN4, [128, 128, 64, 1]]    # 28
    - [-1, 1, AConv, [240]]                       # 29
    - [[23, 24, 25, -1], 1, CBFuse, [[0, 0, 0]]]  # 30
    - [-1, 1, RepNCSPELAN4, [240, 240, 120, 1]]   # 31
    - [-1, 1, AConv, [360]]                       # 32
    - [[24, 25, -1], 1, CBFuse, [[1, 1]]]         # 33
    - [-1, 1, RepNCSPELAN4, [360, 360, 180, 1]]   # 34
    - [-1, 1, AConv, [480]]                       # 35
    - [[25, -1], 1, CBFuse, [[2]]]                # 36
    - [-1, 1, RepNCSPELAN4, [480, 480, 240, 1]]   # 37
    - [[31, 34, 37, 16, 19, 22], 1, YOLOv9Head, [nc, reg_max, stride]]  # 38
