# The published run began from an ImageNet backbone; give such a file as --weight.
__BASE__: [../coco.yaml, hyp.scratch.yaml, ../auto.yaml]

per_batch_size: 16
img_size: 640

network:
  model_name: yolov3
  depth_multiple: 1
  width_multiple: 1
  stride: [8, 16, 32]
  backbone:
    - [-1, 1, ConvNormAct, [32, 3, 1]]       # 0
    - [-1, 1, ConvNormAct, [64, 3, 2]]       # 1
    - [-1, 1, Bottleneck, [64]]              # 2
    - [-1, 1, ConvNormAct, [128, 3, 2]]      # 3
    - [-1, 2, Bottleneck, [128]]             # 4
    - [-1, 1, ConvNormAct, [256, 3, 2]]      # 5
    - [-1, 8, Bottleneck, [256]]             # 6
    - [-1, 1, ConvNormAct, [512, 3, 2]]      # 7
    - [-1, 8, Bottleneck, [512]]             # 8
    - [-1, 1, ConvNormAct, [1024, 3, 2]]     # 9
    - [-1, 4, Bottleneck, [1024]]            # 10
  head:
    - [-1, 1, Bottleneck, [1024, false]]     # 11
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 12
    - [-1, 1, ConvNormAct, [1024, 3, 1]]     # 13
    - [-1, 1, ConvNormAct, [512, 1, 1]]      # 14
    - [-1, 1, ConvNormAct, [1024, 3, 1]]     # 15
    - [-2, 1, ConvNormAct, [256, 1, 1]]      # 16
    - [-1, 1, Upsample, [None, 2, nearest]]  # 17
    - [[-1, 8], 1, Concat, [1]]              # 18
    - [-1, 1, Bottleneck, [512, false]]      # 19
    - [-1, 1, Bottleneck, [512, false]]      # 20
    - [-1, 1, ConvNormAct, [256, 1, 1]]      # 21
    - [-1, 1, ConvNormAct, [512, 3, 1]]      # 22
    - [-2, 1, ConvNormAct, [128, 1, 1]]      # 23
    - [-1, 1, Upsample, [None, 2, nearest]]  # 24
    - [[-1, 6], 1, Concat, [1]]              # 25
    - [-1, 1, Bottleneck, [256, false]]      # 26
    - [-1, 2, Bottleneck, [256, false]]      # 27
    - [[27, 22, 15], 1, YOLOv3Head, [nc, anchors, stride]]  # 28
