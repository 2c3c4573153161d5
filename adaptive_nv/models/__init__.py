"""What the spin does: ⟨Z⟩ as a function of the setting and the frequency."""
