# Training at 1280 px.
__BASE__: [hyp.scratch.low.yaml]

optimizer:
  gp_weight_decay: 0.001
  warmup_epochs: 5
  warmup_momentum: 0.937
  warmup_bias_lr: 0.0

data:
  train_transforms:
    trans_list:
      - - &mosaic {func_name: mosaic}
        - &paste {func_name: copy_paste, prob: 0.1}
        - &warp {func_name: random_perspective, translate: 0.1, scale: 0.9}
        - {func_name: mixup, prob: 0.11, alpha: 32.0, beta: 32.0, pre_transform: [*mosaic, *paste, *warp]}
        - &effects {func_name: albumentations}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox, scaleup: true}, *warp, *effects, *hsv, *flip]
