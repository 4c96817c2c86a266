__BASE__: [../coco.yaml, hyp.scratch-low.yaml, yolov5-p5-base.yaml, ../auto.yaml]

per_batch_size: 32

network:
  depth_multiple: 0.33
  width_multiple: 0.25
