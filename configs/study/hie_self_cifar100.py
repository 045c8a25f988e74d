_base_ = ["ce_cifar100.py", "../_base_/methods/hie_self.py"]
