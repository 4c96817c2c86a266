# YOLOv3's training settings.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: yolov3
  lr_init: 0.01
  start_factor: 1.0
  end_factor: 0.1
  momentum: 0.937
  nesterov: true
  gp_weight_decay: 0.001
  warmup_epochs: 3
  min_warmup_step: 1000
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1

network:
  anchors:
    - [10, 13, 16, 30, 33, 23]
    - [30, 61, 62, 45, 59, 119]
    - [116, 90, 156, 198, 373, 326]

loss:
  box: 0.05
  obj: 0.7
  cls: 0.3

data:
  train_transforms:
    - &mosaic {func_name: mosaic}
    - &warp {func_name: random_perspective, translate: 0.1, scale: 0.9}
    - {func_name: mixup, prob: 0.1, alpha: 8.0, beta: 8.0, pre_transform: [*mosaic, *warp]}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
    - {func_name: albumentations}
    - {func_name: fliplr, prob: 0.5}
  test_transforms:
    - {func_name: letterbox}
