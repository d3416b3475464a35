from weaklink.repair.steering.schema import Steering as Steering
