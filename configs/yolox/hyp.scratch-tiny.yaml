# Lighter augmentation, for the tiny size.
__BASE__: [hyp.scratch.yaml]

data:
  train_transforms:
    stage_epochs: [285, 15]
    trans_list:
      - - {func_name: mosaic}
        - {func_name: random_perspective, degrees: 10.0, translate: 0.1, scale: 0.5, shear: 2.0}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox}, *hsv, *flip]
