# HAF. Its margin applies to every coarse level, unless margin_levels says otherwise.
head = dict(type="HAFHead", margin=3.0)
