# Training from scratch with light augmentation, for the n and s sizes. YOLOv9, v10 and YOLO11 start from it too.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: yolov8
  lr_init: 0.01
  start_factor: 1.0
  end_factor: 0.01
  momentum: 0.937
  nesterov: true
  gp_weight_decay: 0.0005
  warmup_epochs: 3
  min_warmup_step: 1000
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1

loss:
  box: 7.5
  cls: 0.5
  dfl: 1.5

data:
  train_transforms:
    stage_epochs: [490, 10]
    trans_list:
      - - {func_name: mosaic}
        - &warp {func_name: random_perspective, translate: 0.1, scale: 0.5}
        - &effects {func_name: albumentations}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox, scaleup: true}, *warp, *effects, *hsv, *flip]
  test_transforms:
    - {func_name: letterbox}
