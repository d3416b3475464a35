from weaklink.repair.steering.options import SteeringOptions as SteeringOptions
