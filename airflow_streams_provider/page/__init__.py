"""A plan, a run or a verification as one self-contained HTML page."""

# The page may run no script and make no request.
CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
