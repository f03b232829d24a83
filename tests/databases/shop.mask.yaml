# The masking rules for shop.sql.
tables:
  public.customers: {columns: {id: keep, email: email, name: name, country: scramble, created_at: date}}
  public.orders: {columns: {id: keep, customer_id: keep, state: keep, total: keep, risk: keep, placed_at: keep}}
  public.events:
    columns:
      id: keep
      session: token
      customer_id: keep
      at: keep
      kind: keep
      detail: {json: {path: keep, ms: keep, agent: {constant: Browser/1.0}, trace: keep}}
  public.attachments: {columns: {id: keep, body: keep}}
