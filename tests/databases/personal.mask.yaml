# The rules for personal.sql.
tables:
  public.people:
    columns:
      id: keep
      email: email
      login: token
      Full Name: name
      code: token
      phone: scramble
      tax_number: scramble
      salary: scramble
      born: date
      seen_at: date
      device: token
      photo: token
      ip: token
      aliases: token
      phone_lists: scramble
      profile:
        json:
          theme: keep
          contacts[*].email: email
      raw: json
      home: clear
      search: {constant: ''}
      card: clear
      plan: {constant: free}
      state: keep
      left_at: date
      note: {constant: 007}
  public.orders: {columns: {id: keep, login: token, ship_to: scramble, total: keep}}
  public.contacts: {columns: {id: keep, name: name}}
  public.suppliers: {columns: {iban: scramble}}
  public.places: {columns: {street: clear, floor: keep}}
  public.audit_log: empty
