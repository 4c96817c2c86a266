__BASE__: [../coco.yaml, hyp.scratch.yaml, yolox-base.yaml, ../auto.yaml]

per_batch_size: 8

network:
  depth_multiple: 0.33
  width_multiple: 0.5
