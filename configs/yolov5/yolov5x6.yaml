__BASE__: [../coco.yaml, hyp.scratch-high.yaml, yolov5-p6-base.yaml, ../auto.yaml]

per_batch_size: 8
sync_bn: true

network:
  depth_multiple: 1.33
  width_multiple: 1.25
  # Row 29 is narrower than in the other sizes, as in the published weights.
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
    - [-1, 3, C3, [768, false]]               # 29
    - [-1, 1, ConvNormAct, [768, 3, 2]]       # 30
    - [[-1, 12], 1, Concat, [1]]              # 31
    - [-1, 3, C3, [1024, false]]              # 32
    - [[23, 26, 29, 32], 1, YOLOv5Head, [nc, anchors, stride]]  # 33
