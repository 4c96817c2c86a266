# Training from scratch with strong augmentation, for the m, l and x sizes.
__BASE__: [hyp.scratch-low.yaml]

optimizer:
  end_factor: 0.1

loss:
  obj: 0.7
  cls: 0.3

data:
  train_transforms:
    - &mosaic {func_name: mosaic}
    - &paste {func_name: copy_paste, prob: 0.1}
    - &warp {func_name: random_perspective, translate: 0.1, scale: 0.9}
    - {func_name: mixup, prob: 0.1, alpha: 32.0, beta: 32.0, pre_transform: [*mosaic, *paste, *warp]}
    - {func_name: albumentations}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
    - {func_name: fliplr, prob: 0.5}
