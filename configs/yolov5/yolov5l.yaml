__BASE__: [../coco.yaml, hyp.scratch-high.yaml, yolov5-p5-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 1.0
  width_multiple: 1.0
