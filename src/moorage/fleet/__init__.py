"""Select clusters, measure their room, divide replicas and fail over, as Karmada does and more."""
