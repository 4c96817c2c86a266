# YOLOv4's training settings.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16
ema: false

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: yolov4
  lr_init: 0.012
  start_factor: 1.0
  end_factor: 0.0
  momentum: 0.9
  gp_weight_decay: 0.0005
  warmup_epochs: 20
  loss_scale: 64

network:
  anchors:
    - [142, 110, 192, 243, 459, 401]
    - [36, 75, 76, 55, 72, 146]
    - [12, 16, 19, 36, 40, 28]

loss:
  box: 10.0
  obj: 1.0
  cls: 1.0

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
