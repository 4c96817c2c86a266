# Lighter augmentation, for the tiny size.
__BASE__: [hyp.scratch.p5.yaml]

optimizer:
  end_factor: 0.01

network:
  anchors:
    - [10, 13, 16, 30, 33, 23]
    - [30, 61, 62, 45, 59, 119]
    - [116, 90, 156, 198, 373, 326]

loss:
  obj: 1.0
  cls: 0.5

data:
  train_transforms:
    - &mosaic {func_name: mosaic, mosaic9_prob: 0.2}
    - &warp {func_name: random_perspective, translate: 0.1, scale: 0.5}
    - {func_name: mixup, prob: 0.05, alpha: 8.0, beta: 8.0, pre_transform: [*mosaic, *warp]}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
    - {func_name: pastein, prob: 0.05}
    - {func_name: fliplr, prob: 0.5}
