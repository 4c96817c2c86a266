# What all sizes of YOLOv9 share. Their layers differ in more than a scale, so each lists its own.
__BASE__: [../yolov8/hyp.scratch.high.yaml]

epochs: 500
img_size: 640
iou_thres: 0.7
sync_bn: true
clip_grad: true
max_call_depth: 3000

data:
  train_transforms:
    stage_epochs: [485, 15]
