_base_ = ["ce_wrn28_cifar100.py", "../_base_/methods/crm.py"]
