//! Prints the mutants of one source file: the byte range of an expression, and what replaces it.
//! Each of the three fields ends with a NUL.

use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{BinOp, Expr, Stmt, Token, UnOp};

const OPERATORS: [(&str, &str); 12] = [
    ("<", "<="),
    (">", ">="),
    ("==", "!="),
    ("+", "-"),
    ("*", "/"),
    ("&", "|"),
    ("<<", ">>"),
    ("min", "max"),
    ("any", "all"),
    ("first", "last"),
    ("min_by_key", "max_by_key"),
    ("min_by", "max_by"),
];

fn opposite(word: &str) -> Option<&'static str> {
    OPERATORS.iter().find_map(|&(a, b)| (word == a).then_some(b).or((word == b).then_some(a)))
}

fn text(node: &impl Spanned) -> String {
    node.span().source_text().expect("it was parsed from text")
}

fn mutant(expr: &Expr, replacement: &str) {
    let range = expr.span().byte_range();
    print!("{}\0{}\0{replacement}\0", range.start, range.end);
}

/// Makes a condition constant. A chain of `&&` is left to its operands, and a `let` cannot be.
fn fix(condition: &Expr, value: bool) {
    match condition {
        Expr::Let(_) => {}
        Expr::Binary(chain) if matches!(chain.op, BinOp::And(_)) => {}
        Expr::Binary(chain) if matches!(chain.op, BinOp::Or(_)) => {}
        _ => mutant(condition, &value.to_string()),
    }
}

struct Lister;

impl Visit<'_> for Lister {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_) | BinOp::Or(_)) => {
                fix(&binary.left, matches!(binary.op, BinOp::And(_)));
                fix(&binary.right, matches!(binary.op, BinOp::And(_)));
            }
            Expr::Binary(binary) => {
                if let Some(op) = opposite(&text(&binary.op)) {
                    mutant(
                        expr,
                        &format!("({}) {op} ({})", text(&binary.left), text(&binary.right)),
                    );
                }
            }
            Expr::Unary(unary) if !matches!(unary.op, UnOp::Deref(_)) => {
                mutant(expr, &text(&unary.expr));
            }
            Expr::If(branch) => fix(&branch.cond, false),
            Expr::MethodCall(call) => {
                if let Some(method) = opposite(&text(&call.method)) {
                    let arguments: Vec<_> = call.args.iter().map(text).collect();
                    let receiver = text(&call.receiver);
                    mutant(expr, &format!("{receiver}.{method}({})", arguments.join(", ")));
                } else if let Some(Expr::Closure(test)) = call.args.first()
                    && (call.method == "filter" || call.method == "retain")
                {
                    fix(&test.body, true);
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
    }

    fn visit_stmt(&mut self, stmt: &Stmt) {
        if let Stmt::Expr(expr, Some(_)) = stmt
            && let Expr::Call(_)
            | Expr::MethodCall(_)
            | Expr::Try(_)
            | Expr::Assign(_)
            | Expr::Binary(_) = expr
        {
            mutant(expr, "");
        }
        visit::visit_stmt(self, stmt);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        if call.path.is_ident("ensure")
            && let Ok(arguments) =
                call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            fix(&arguments[0], true);
            self.visit_expr(&arguments[0]);
        }
    }

    // The only modules written in line are unit tests, and a constant cannot read the switch.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
    fn visit_item_const(&mut self, _: &syn::ItemConst) {}
    fn visit_impl_item_const(&mut self, _: &syn::ImplItemConst) {}
    fn visit_type(&mut self, _: &syn::Type) {}
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: list-mutants FILE")?;
    Lister.visit_file(&syn::parse_file(&std::fs::read_to_string(path)?)?);
    Ok(())
}
