__BASE__: [../coco.yaml, hyp.scratch-high.yaml, yolov5-p5-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 0.67
  width_multiple: 0.75
