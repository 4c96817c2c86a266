# The last base of every recipe. Each of these keeps the recipe's published value at COCO's scale, and is chosen from
# the dataset and the run's length below it. Write a value of your own, and it stands.
ema_ramp: auto
bn_momentum: auto
close_mosaic: auto

optimizer:
  optimizer: auto
  lr_init: auto
  gp_weight_decay: auto
  warmup_epochs: auto
  min_warmup_step: auto
  warmup_bias_lr: auto
  cooldown_epochs: auto

loss:
  scale_gains: auto

network:
  anchors: auto
