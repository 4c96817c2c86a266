# Training the n size from scratch.
__BASE__: [../yolov8/hyp.scratch.low.yaml]

optimizer:
  warmup_bias_lr: 0.0

data:
  train_transforms:
    stage_epochs: [590, 10]
    trans_list:
      - - {func_name: mosaic}
        - {func_name: copy_paste, prob: 0.1, sorted: true}
        - &warp {func_name: random_perspective, translate: 0.1, scale: 0.5}
        - &effects {func_name: albumentations}
        - &hsv {func_name: hsv_augment, hgain: 0.015, sgain: 0.7, vgain: 0.4}
        - &flip {func_name: fliplr, prob: 0.5}
      - [{func_name: letterbox, scaleup: true}, *warp, *effects, *hsv, *flip]
