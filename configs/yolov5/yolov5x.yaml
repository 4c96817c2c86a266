__BASE__: [../coco.yaml, hyp.scratch-high.yaml, yolov5-p5-base.yaml, ../auto.yaml]

per_batch_size: 16
sync_bn: true

network:
  depth_multiple: 1.33
  width_multiple: 1.25
