"""What the operator is told: the digest, the review and notifications."""
