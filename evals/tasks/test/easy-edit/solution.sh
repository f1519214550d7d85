cat >> stats.py <<'EOF'


def average(numbers):
    return total(numbers) / len(numbers) if numbers else 0
EOF
