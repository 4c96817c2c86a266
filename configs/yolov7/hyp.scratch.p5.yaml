# Training from scratch.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: yolov7
  lr_init: 0.01
  start_factor: 1.0
  end_factor: 0.1
  momentum: 0.937
  nesterov: true
  gp_weight_decay: 0.0005
  warmup_epochs: 3
  min_warmup_step: 1000
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1

network:
  anchors:
    - [12, 16, 19, 36, 40, 28]
    - [36, 75, 76, 55, 72, 146]
    - [142, 110, 192, 243, 459, 401]

loss:
  box: 0.05
  obj: 0.7
  cls: 0.3

data:
  train_transforms:
    - &mosaic {func_name: mosaic, mosaic9_prob: 0.2}
    - &warp {func_name: random_perspective, translate: 0.2, scale: 0.9}
    - {func_name: mixup, prob: 0.15, alpha: 8.0, beta: 8.0, pre_transform: [*mosaic, *warp]}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
    - {func_name: pastein, prob: 0.15}
    - {func_name: fliplr, prob: 0.5}
  test_transforms:
    - {func_name: letterbox}
