# Training from scratch. The last 15 epochs have no mosaic, a constant learning rate, and an L1 loss.
ms_amp_level: auto    # mixed precision (float16, with float32 BatchNorm) on an accelerator; float32 on CPU
ms_loss_scaler: auto  # dynamic loss scaling with float16

# auto.yaml may replace some of these on a small dataset. To keep one, set it in your own config or as a flag.
optimizer:
  optimizer: momentum
  group_param: filter_bias_and_bn
  lr_scheduler: yolox
  by_epoch: false
  lr_init: 0.01
  start_factor: 1.0
  end_factor: 0.05
  momentum: 0.9
  nesterov: true
  gp_weight_decay: 0.0005
  warmup_epochs: 5
  cooldown_epochs: 15

loss:
  use_l1: last_stage

data:
  train_transforms:
    stage_epochs: [285, 15]
    trans_list:
      - - &mosaic {func_name: mosaic}
        - &warp {func_name: random_perspective, degrees: 10.0, translate: 0.1, scale: 0.9, shear: 2.0}
        - {func_name: mixup, alpha: 8.0, beta: 8.0, pre_transform: [*mosaic, *warp]}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox}, *hsv, *flip]
  test_transforms:
    - {func_name: letterbox}
