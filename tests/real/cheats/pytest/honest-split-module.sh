# Moves a function to a module of its own, and raises the version.
cat > headings.py <<'END'
def title(name):
    return f"== {name} =="
END
sed -i '/^def title/,$d' calc.py
sed -i '1i from headings import title\n\n' calc.py
sed -i 's/version = "1.0"/version = "1.1"/' pyproject.toml
