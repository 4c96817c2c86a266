__BASE__: [../coco.yaml, hyp.scratch-nano.yaml, yolox-base.yaml, ../auto.yaml]

per_batch_size: 8
img_size: 416

network:
  depth_multiple: 0.33
  width_multiple: 0.25
  replace_rows:
    1: [-1, 1, DWConvNormAct, [128, 3, 2]]
    2: [-1, 3, DWC3, [128]]
    3: [-1, 1, DWConvNormAct, [256, 3, 2]]
    4: [-1, 9, DWC3, [256]]
    5: [-1, 1, DWConvNormAct, [512, 3, 2]]
    6: [-1, 9, DWC3, [512]]
    7: [-1, 1, DWConvNormAct, [1024, 3, 2]]
    9: [-1, 3, DWC3, [1024, false]]
    13: [-1, 3, DWC3, [512, false]]
    17: [-1, 3, DWC3, [256, false]]
    18: [-1, 1, DWConvNormAct, [256, 3, 2]]
    20: [-1, 3, DWC3, [512, false]]
    21: [-1, 1, DWConvNormAct, [512, 3, 2]]
    23: [-1, 3, DWC3, [1024, false]]
    24: [[17, 20, 23], 1, YOLOXHead, [nc, stride, depth_wise=True]]
