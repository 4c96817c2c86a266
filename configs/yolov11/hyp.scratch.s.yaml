# The augmentation of the s size.
__BASE__: [hyp.scratch.n.yaml]

data:
  train_transforms:
    trans_list:
      - - &mosaic {func_name: mosaic}
        - &paste {func_name: copy_paste, prob: 0.15, sorted: true}
        - &warp {func_name: random_perspective, translate: 0.1, scale: 0.9}
        - {func_name: mixup, prob: 0.05, alpha: 32.0, beta: 32.0, pre_transform: [*mosaic, *paste, *warp]}
        - &effects {func_name: albumentations}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox, scaleup: true}, *warp, *effects, *hsv, *flip]
