"""Select clusters, estimate their room, divide replicas and fail over, as Karmada does."""
