# A run's cfg.yaml in format 1, for test_formats.py. Never edit it.
format_version: 1
save_dir: ./runs
epochs: 2
img_size: 64
per_batch_size: 2
seed: 2
single_cls: false
rect: false
multi_scale: false
multi_scale_sizes: []
task: detect
recipe_name: tiny
weight: ''
ema_weight: ''
strict_load: true
freeze: []
freeze_bn: false
ema: true
ema_decay: 0.9999
ema_ramp: 2000.0
accumulate: 1
auto_accumulate: false
nbs: 64
clip_grad: false
clip_grad_value: 10.0
sync_bn: false
recompute: false
recompute_layers: 0
ms_amp_level: O0
ms_loss_scaler: none
ms_loss_scaler_value: 1024.0
overflow_still_update: false
max_skipped_updates: 50
run_eval: true
run_eval_interval: 1
val_check_interval: null
run_test: false
conf_thres: 0.001
iou_thres: 0.65
exec_nms: true
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
overfit_batches: 0
patience: 0
max_time: null
hang_timeout: 600.0
max_restarts: 0
log_interval: 2
log_level: INFO
save_interval: 0
keep_checkpoint_max: 100
keep_best_max: 10
summary: true
profiler: false
profiler_step_num: 1
hooks: []
callback: []
device_target: CPU
devices: []
ms_mode: 0
ms_jit: false
jit_level: O0
jit_backend: ms_backend
ms_enable_graph_kernel: false
precision_mode: null
max_call_depth: 2000
opencv_threads_num: 2
enable_modelarts: false
data_url: ''
train_url: ''
ckpt_url: ''
data_dir: /cache/data/
ckpt_dir: /cache/pretrain_ckpt/
network:
  model_name: yolov5
  depth_multiple: 1.0
  width_multiple: 1.0
  max_channels: null
  stride: [8, 16]
  anchors:
  - [10.0, 10.0, 16.0, 16.0]
  - [22.0, 22.0, 30.0, 30.0]
  backbone:
  - [-1, 1, ConvNormAct, [8, 5, 4]]
  - [-1, 1, ConvNormAct, [16, 3, 2]]
  head:
  - [-1, 1, ConvNormAct, [16, 3, 2]]
  - [[1, 2], 1, YOLOv5Head, [nc, anchors, stride]]
  verbose_log: false
data:
  path: data
  dataset_name: ''
  train_set: ''
  val_set: ''
  test_set: ''
  dataset_dir: ''
  train_img_dir: ''
  train_anno_path: ''
  val_img_dir: ''
  val_anno_path: ''
  test_img_dir: ''
  test_anno_path: ''
  nc: 2
  names: [cat, dog]
  cache_dir: ''
  num_parallel_workers: 0
  max_boxes: null
  train_transforms:
    stage_epochs: [1]
    trans_list:
    - - prob: 1.0
        func_name: mosaic
        mosaic9_prob: 0.0
        post_transform: []
      - prob: 1.0
        func_name: random_perspective
        degrees: 0.0
        translate: 0.1
        scale: 0.5
        shear: 0.0
        perspective: 0.0
      - prob: 1.0
        func_name: albumentations
      - prob: 1.0
        func_name: hsv_augment
        hgain: 0.015
        sgain: 0.7
        vgain: 0.4
      - prob: 0.5
        func_name: fliplr
  test_transforms:
  - prob: 1.0
    func_name: letterbox
    scaleup: false
    color: 114
loss:
  name: YOLOv5Loss
  box: 0.05
  obj: 1.0
  cls: 0.5
  scale_gains: false
  anchor_t: 4.0
  label_smoothing: 0.0
  fl_gamma: 0.0
  cls_pw: 1.0
  obj_pw: 1.0
optimizer:
  optimizer: momentum
  lr_init: 0.01
  momentum: 0.937
  nesterov: true
  group_param: yolov5
  lr_scheduler: null
  start_factor: 1.0
  end_factor: 0.01
  by_epoch: true
  cooldown_epochs: 0
  warmup_epochs: 1.0
  min_warmup_step: 0
  warmup_momentum: 0.8
  warmup_bias_lr: 0.1
  gp_weight_decay: 0.0005
  weight_decay: 0.0
  loss_scale: 1.0
  checkpoint_path: ''
