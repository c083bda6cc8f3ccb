"""What the operator is told: alerts, the digest, notifications and the review in a terminal."""
