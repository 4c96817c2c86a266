"""Object stores, and the copies that a run keeps of its data and its folder."""
