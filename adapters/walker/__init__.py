"""Find every piece of text that a provider would be sent, and the channel that it belongs to."""

from .content import Piece, as_text
from .objects import description_piece, document_pieces, message_pieces, result_pieces

__all__ = ["Piece", "as_text", "description_piece", "document_pieces", "message_pieces", "result_pieces"]
