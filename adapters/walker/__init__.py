"""Find every piece of text that a provider would be sent, and the channel that it belongs to."""

from .objects import description_piece, document_pieces, message_pieces, value_pieces
from .pieces import Piece

__all__ = ["Piece", "description_piece", "document_pieces", "message_pieces", "value_pieces"]
