# Training from scratch with light augmentation, for the n and s sizes.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: yolov5
  lr_init: 0.01
  start_factor: 1.0
  end_factor: 0.01
  momentum: 0.937
  nesterov: true
  gp_weight_decay: 0.0005
  warmup_epochs: 3
  min_warmup_step: 100
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1

loss:
  name: YOLOv5Loss
  box: 0.05
  obj: 1.0
  cls: 0.5
  anchor_t: 4.0

data:
  train_transforms:
    - {func_name: mosaic}
    - {func_name: random_perspective, translate: 0.1, scale: 0.5}
    - {func_name: albumentations}
    - {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
    - {func_name: fliplr, prob: 0.5}
  test_transforms:
    - {func_name: letterbox}
